"""The reader's terminal: runs one page's commands in a directory of their own, and checks their output."""

import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from . import output
from .names import Names
from .page import Command, Interrupt, PageError, Save

POLL_SECONDS = 0.5
# Commands that change nothing, so that they can be repeated until the pipeline has caught up.
READS_ONLY = re.compile(r"kubectl (get|penstock status) |kcat .*-[CL] |aws s3 cp .*--recursive s3://|python3 query\.py")
# The lab's SCRAM user, for the pages that log in.
LOGIN = {"KAFKA_USER": "scram", "KAFKA_PASSWORD": "scram-512-secret"}


class Process:
    """A command in a process group of its own, with its standard output and error in one file."""

    def __init__(self, text: str, directory: Path, log: Path) -> None:
        self.log = log
        environment = os.environ | LOGIN
        environment["KUBECONFIG"] = str(directory / ".kubeconfig")
        environment["PATH"] = f"{Path(__file__).resolve().parent / 'bin'}:{os.environ['PATH']}"
        environment["AWS_ENDPOINT_URL"] = os.environ["S3_ENDPOINT"]
        environment["LC_ALL"] = "C.UTF-8"
        environment.pop("RUST_LOG", None)
        with log.open("wb") as file:
            self.child = subprocess.Popen(
                ["bash", "-o", "pipefail", "-c", text],
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def printed(self) -> str:
        return self.log.read_text(errors="replace")

    def send(self, number: signal.Signals) -> None:
        if self.child.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.child.pid, number)

    def end(self) -> None:
        self.send(signal.SIGKILL)
        self.child.wait()


class Terminal:
    def __init__(self, directory: Path, names: Names, patience_seconds: float, cancelled: threading.Event) -> None:
        self.directory = directory
        self.names = names
        self.patience_seconds = patience_seconds
        self.cancelled = cancelled
        self.running: Process | None = None
        self.transcript: list[str] = []
        shutil.copy(os.environ["KUBECONFIG"], directory / ".kubeconfig")

    def save(self, file: Save) -> None:
        path = self.directory / self.names.for_lab(file.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.names.for_lab(file.text))

    def run(self, command: Command) -> None:
        code, printed = None, ""
        for _ in self.polls():
            process = Process(self.names.for_lab(command.text), self.directory, self.directory / ".output")
            code, printed = self.finish(process), self.names.for_page(process.printed())
            if code == 0 and output.matches(command.output, printed):
                self.transcript.append(f"$ {command.text}\n{printed}")
                return
            if not READS_ONLY.match(command.text):
                break
        raise mismatch(command, code, printed)

    def start(self, command: Command) -> None:
        if self.running:
            raise PageError(command.line, "another command is still running")
        text = "exec " + self.names.for_lab(command.text)
        process = self.running = Process(text, self.directory, self.directory / ".running")
        for _ in self.polls():
            if process.child.poll() is not None:
                break
            if output.matches([*command.output, output.ANY_LINES], self.names.for_page(process.printed())):
                self.transcript.append(f"$ {command.text}\n")
                return
        raise mismatch(command, process.child.poll(), self.names.for_page(process.printed()))

    def interrupt(self, step: Interrupt) -> None:
        process, self.running = self.running, None
        if not process:
            raise PageError(step.line, "no command is running")
        before = process.printed()
        process.send(signal.SIGINT)
        code = self.finish(process)
        printed = self.names.for_page(process.printed().removeprefix(before))
        self.transcript.append(f"{self.names.for_page(before)}^C\n{printed}")
        if code != 0 or not output.matches([output.ANY_LINES, *step.output], printed):
            raise mismatch(Command(step.line, "^C", step.output), code, printed)

    def close(self) -> None:
        if self.running:
            self.running.end()

    def finish(self, process: Process) -> int | None:
        """Waits for its exit code. One that takes too long is killed, and has none."""
        try:
            for _ in self.polls(pause_seconds=0.02):
                if process.child.poll() is not None:
                    break
            return process.child.poll()
        finally:
            process.end()

    def polls(self, pause_seconds: float = POLL_SECONDS) -> Iterator[None]:
        deadline = time.monotonic() + self.patience_seconds
        while not self.cancelled.is_set() and time.monotonic() < deadline:
            yield
            self.cancelled.wait(pause_seconds)


def mismatch(command: Command, code: int | None, printed: str) -> PageError:
    ending = "had not ended" if code is None else f"exited with {code}"
    shown = "\n".join(command.output)
    return PageError(
        command.line, f"$ {command.text}\n--- the page shows:\n{shown}\n--- it {ending}, after:\n{printed}"
    )
