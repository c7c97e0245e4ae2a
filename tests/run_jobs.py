"""python run_jobs.py FOLDER JOBS: several runs in one process, which imports JAX only once."""

import json
import sys
from pathlib import Path

from kws_jax import cli
from kws_jax.data import clips

if __name__ == "__main__":
    read_audio, file_names = clips.read_audio, []

    def record_and_read(path, *args, **kwargs):
        file_names.append(path.name)
        return read_audio(path, *args, **kwargs)

    clips.read_audio = record_and_read
    for name, flags in json.loads(sys.argv[2]).items():
        assert cli.main(["train", f"--workdir={Path(sys.argv[1], name)}", *flags]) == 0
    print(json.dumps(file_names))
