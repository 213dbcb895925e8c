from concurrent.futures import ThreadPoolExecutor

from streamreg.cli import main


def test_a_command_runs_off_the_main_thread(table, tmp_path):
    table.write_csv(path := tmp_path / "data.csv")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(main, ["fit", str(path), "--target", "y"]).result() == 0
