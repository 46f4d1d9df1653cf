"""Run the command inside the test's process, which saves a second of imports each time."""

import contextlib
import io
import json
from dataclasses import dataclass

from fewclip.cli import main


@dataclass
class Run:
    status: int
    out: str
    err: str

    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def run(*arguments):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            status = end.code
    return Run(status, out.getvalue(), err.getvalue())


def ok(*arguments):
    done = run(*arguments)
    assert done.status == 0, done.err
    return done


def data(*arguments):
    """The one JSON value that the command prints under --json."""
    (value,) = ok(*arguments, "--json").json_lines()
    return value


def unversioned(keys):
    """An answer or a description, without what every change alters."""
    return {key: value for key, value in keys.items() if key != "version"}
