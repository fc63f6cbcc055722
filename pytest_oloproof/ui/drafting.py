"""One call of the suite's system, as it is on disk now, in a process of its own."""

import faulthandler
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, TextIO

from pytest_oloproof.calls.failures import as_output, format_error
from pytest_oloproof.calls.loop import run_sync
from pytest_oloproof.config.suite_file import SuiteFile
from pytest_oloproof.config.system_spec import load_system
from pytest_oloproof.credentials import Secrets
from pytest_oloproof.errors import ConfigError, OloproofError
from pytest_oloproof.files.document import Document
from pytest_oloproof.model.values import compact
from pytest_oloproof.registry import INSTALLED

_IMPORT_S = 120


def call_system(suite_file: Path, given: Any) -> Any:
    # The reply goes to a file, since a child of the system could hold a pipe open.
    with tempfile.TemporaryFile() as reply:
        call = subprocess.run(
            [sys.executable, "-P", "-m", __name__, suite_file],
            input=compact(given).encode(),
            stdout=reply,
            stderr=subprocess.DEVNULL,
            cwd=suite_file.parent,
            start_new_session=True,
        )
        reply.seek(0)
        text = reply.read()
    if text.startswith(b"Timeout"):  # faulthandler's first word
        raise OloproofError("The system did not answer within its `timeout_s`.")
    if call.returncode or not text:
        raise OloproofError(f"The system's process ended with status {call.returncode}.")
    answer = json.loads(text)
    if "error" in answer:
        raise OloproofError(answer["error"])
    return answer["output"]


def _call_in_this_process(suite_file: Path, given: Any, reply: TextIO) -> str:
    secrets = Secrets()
    secrets.add_folder(suite_file.parent)
    try:
        # This watchdog needs no GIL, so it also ends a call that is stuck in C.
        faulthandler.dump_traceback_later(_IMPORT_S, exit=True, file=reply)
        document = Document.read(suite_file)
        document.validate(SuiteFile)
        system = load_system(document, INSTALLED)
        secrets.add(system.secrets)
        if system.call is None:
            raise ConfigError("its outputs are recorded, so it cannot be asked", key="system")
        faulthandler.dump_traceback_later(system.timeout_s, exit=True, file=reply)
        return secrets.safe_json({"output": as_output(run_sync(system.call(given)))})
    except OloproofError as error:
        return secrets.safe_json({"error": str(error)})
    except BaseException as error:
        return secrets.safe_json({"error": f"The system failed: {format_error(error)}"})


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as private:
        os.dup2(2, 1)  # what the system prints is no part of the reply
        private.write(_call_in_this_process(Path(sys.argv[1]), json.load(sys.stdin), private))
    os._exit(0)  # without waiting for the system's threads
