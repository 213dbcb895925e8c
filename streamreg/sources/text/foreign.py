"""Files that are taken for text but are not: what they are, and how to convert them."""

import re
import shlex

from streamreg.errors import DataError

WORKBOOK = "a workbook. Save its sheet as CSV"
_PANDAS = "Convert it in Python: pandas.{}({{quoted}}).to_parquet('converted.parquet')"
_SIGNATURES = {
    rb"\xd0\xcf\x11\xe0": WORKBOOK,
    rb"<stata_dta>|[f-s][\x01\x02]\x01": "a Stata file. " + _PANDAS.format("read_stata"),
    rb"\$FL[23]@": "an SPSS file. " + _PANDAS.format("read_spss"),
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": "a SAS file. " + _PANDAS.format("read_sas"),
    rb"ORC[\0-\x1f](?=.*\0)": "an ORC file. " + _PANDAS.format("read_orc"),
    rb"X\n\0\0\0": "an RDS file. Convert it in R: write.csv(readRDS({quoted}), 'converted.csv')",
    rb"RDX\d\n": (
        "an RData file. Convert it in R: write.csv(get(load({quoted})), 'converted.csv')"
    ),
    rb"SQLite format 3\0": (
        "a SQLite database. Give it as sqlite:///{word}, with a query such as 'SELECT * FROM name'"
    ),
    rb".{257}ustar[\0 ]": "a tar archive. Unpack it: tar -xf {word}",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7-Zip or RAR archive. Unpack it",
    rb".{8}DUCK.\0": "a DuckDB database. Export a table as Parquet, or give a relation in Python",
    rb"Obj\x01": "an Avro file. Convert it to Parquet",
    rb"\x89HDF|MATLAB \d\.\d MAT": "an HDF5 or MATLAB file. Save its table as Parquet or CSV",
    rb"\x93NUMPY|\x80[\x02-\x05]": "a NumPy or pickle file. Save its table as Parquet or CSV",
    rb"(?i)\s*<(\?xml|!doctype|html)": "an XML or HTML page. Save its table as CSV",
}


def refuse_foreign(start: bytes, name: str) -> None:
    """Raise if a file's first 512 bytes, once unpacked, show a format that is not read."""
    for signature, advice in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            raise DataError(f"{name} is {advice.format(quoted=repr(name), word=shlex.quote(name))}")
