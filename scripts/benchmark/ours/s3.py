"""A fit on a folder that is first uploaded to a local S3 server."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from pyarrow import fs

from ..job import Facts, Job
from . import python

ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
SERVER = Path(__file__).parents[1] / "s3_server.py"


def fit(job: Job, delay: float) -> Facts:
    command = [sys.executable, "-P", SERVER, str(delay)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(ENVIRONMENT, AWS_ENDPOINT_URL=endpoint)
        store = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True)
        bucket = Path(job.path).name
        store.create_dir(bucket)
        for file in Path(job.path).iterdir():
            fs.copy_files(str(file), f"{bucket}/{file.name}", destination_filesystem=store)
        with job.timed():
            return python.fit(replace(job, path=f"s3://{bucket}/*.parquet"))
