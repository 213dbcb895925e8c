"""Which files a path stands for, on a disk and in a store."""

import os

import polars as pl
import pytest
from pyarrow.fs import FileInfo, FileSelector

import streamreg
from streamreg import storage
from streamreg.errors import DataError

LOGS = {
    "Iceberg": "metadata/00000-5f1c.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
    "_spark_metadata": "_spark_metadata/0",
}


@pytest.fixture(params=["local", "remote"])
def root(request, tmp_path):
    if request.param == "local":
        return str(tmp_path)
    return f"{request.getfixturevalue('bucket')}/{tmp_path.name}"


def put(root, files):
    for name, text in files.items():
        storage.write_bytes(f"{root}/{name}", text.encode())


@pytest.mark.parametrize("format", LOGS)
def test_a_table_with_a_log_is_refused(format, root, read):
    part = "x\n1\n"
    put(root, {f"t/{LOGS[format]}": "{}", "t/data/k=1/a.csv": part, "other/a.csv": part})
    for pattern in ("t", "t/**/*.csv", "t/data/k=1/", "t/data/*/a.csv", "*", ""):
        with pytest.raises(DataError, match=f"{root}/t is .*{format}.*Export"):
            read(f"{root}/{pattern}")
    assert read(f"{root}/oth*/*.csv").height == read(f"{root}/t/data/k=1/a.csv").height == 1


def test_a_table_through_a_link_or_a_shells_glob(tmp_path, read):
    put(tmp_path, {"t/_delta_log/0.json": "{}", "t/k=1/a.csv": "x\n1\n", "t/k=1/b.csv": "x\n2\n"})
    (tmp_path / "link").symlink_to(tmp_path / "t/k=1")
    for data in (tmp_path / "link", [*tmp_path.glob("t/*/*.csv")]):
        with pytest.raises(DataError, match="Delta"):
            read(data)


def test_any_other_folder_named_metadata_is_no_table(root, read):
    put(root, {"metadata/columns.metadata.json": "{}", "data/a.csv": "x\n1\n"})
    assert read(f"{root}/data").height == 1


def test_spellings_of_one_folder(root, read):
    put(
        f"{root}/d",
        {f"{at}.csv": f"x\n{at}\n" for at in range(12)} | {"_temporary/0.csv": "x\n99\n"},
    )
    patterns = (
        "d//*.csv d//**/*.csv d/./*.csv ./d/ d// d/../d/*.csv d/**//*.csv */./*.csv */ */../d"
    )
    for pattern in patterns.split():
        assert sorted(read(f"{root}/{pattern}")["x"]) == [*range(12)], pattern
    assert read(f"{root}/d//./3.csv").item() == 3


def test_relative_spellings(tmp_path, monkeypatch, read):
    put(tmp_path, {"a/b/1.csv": "x\n1\n", "a/2.csv": "x\n2\n"})
    (tmp_path / "link").symlink_to(tmp_path / "a/b")
    monkeypatch.chdir(tmp_path / "a/b")
    found = [read(p).item() for p in (".", ".//*.csv", "*", "../*.csv", "../../link/../*.csv")]
    assert found == [1, 1, 1, 2, 2]


def test_a_file_twice_is_an_error(root, read):
    put(root, {"k=1/a.csv": "x\n1\n", "k=1/b.csv": "x\n1\n"})
    assert read(root).height == 2
    for patterns in (["k=1/a.csv", "k=1//a.csv"], ["*/a*", "k=1/*.csv"], ["", "k=1/a.csv"]):
        with pytest.raises(DataError, match=r"a\.csv is in the data twice"):
            read([f"{root}/{pattern}" for pattern in patterns])


def test_unfinished_files_are_passed_over_unless_named(tmp_path, read):
    unfinished = ["b.csv.part", "b.csv.gz.part", "b.tmp", "b.csv.crdownload", "a.csv~", "a.csv.bak"]
    put(tmp_path, {"a.csv": "x\n1\n", "0.part": "x\n2\n"} | dict.fromkeys(unfinished, "x\n3\n"))
    assert read(tmp_path)["x"].to_list() == [2, 1]
    assert read(tmp_path / "b.csv.part")["x"].to_list() == [3]


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_links_are_one_file_unless_their_partitions_differ(link, tmp_path, read):
    put(tmp_path, {"k=1/a.csv": "x\n1\n", "k=2/_SUCCESS": ""})
    link(tmp_path / "k=1/a.csv", tmp_path / "k=2/a.csv")
    assert read(tmp_path).rows() == [(1, 1), (1, 2)]
    link(tmp_path / "k=1/a.csv", tmp_path / "latest.csv")
    with pytest.raises(DataError, match=r"latest\.csv is in the data twice \(also as .*a\.csv"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["data.csv", "data.txt"])
def test_documents_beside_the_data_are_left_out(name, root, read):
    put(root, {name: "x,y\n1,2\n", "README.txt": "Four readings.\n", "LICENSE": "Free.\n"})
    assert read(root).rows() == [(1, 2)]


def test_a_folder_in_the_given_path_supplies_a_column_that_is_asked_for(root):
    put(root, {f"month={m}/day.csv": f"x,y\n1,{2 + m}\n2,{4 + m}\n4,{8 + m}\n" for m in (10, 11)})
    model, day = streamreg.fit(root, target="y"), f"{root}/month=11/day.csv"
    for data in (day, f"{root}/month=11", f"{root}/month=11/*.csv"):
        assert model.predict(data) == pytest.approx([13, 15, 19])
        alone = streamreg.fit(data, target="y")
        assert ([*alone.coef], alone.dropped) == (["(intercept)", "x"], [])
    both = streamreg.fit([day.replace("=11", "=10"), day], target="y", features=["x", "month"])
    assert both.coef == pytest.approx(model.coef)


def test_a_store_whose_listing_has_milliseconds(bucket, read, monkeypatch):
    class Store:
        def __getattr__(self, name):
            return getattr(system, name)

        def get_file_info(self, what):
            found = system.get_file_info(what)
            if not isinstance(what, FileSelector):
                return found
            return [
                FileInfo(one.path, one.type, size=one.size, mtime_ns=one.mtime_ns + 789_000_000)
                for one in found
                if one.is_file
            ]

    frame = pl.DataFrame({"x": [1.5, 2.5], "y": [3.0, 5.0]})
    with storage.atomic_output(f"{bucket}/precise/a.parquet") as file:
        frame.write_parquet(file)
    locate, system = storage.locate, storage.locate(bucket)[0]
    monkeypatch.setattr(storage, "locate", lambda url: (Store(), locate(url)[1]))
    assert read(f"{bucket}/precise").equals(frame)
    assert streamreg.fit(f"{bucket}/precise", target="y").coef["x"] == pytest.approx(2)
