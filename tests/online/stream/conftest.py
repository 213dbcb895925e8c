import json
import sys

import pytest

from streamreg.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    def run(data, *flags, status=0):
        (tmp_path / "input").write_bytes(data)
        with (tmp_path / "input").open() as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            assert main(["stream", "--model", str(tmp_path / "live.json"), *flags]) == status
        out, err = capfd.readouterr()
        return [json.loads(text) for text in out.splitlines()], err

    return run
