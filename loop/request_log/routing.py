"""Routes a client through the proxy for good, and puts its settings back as they were."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from loop.errors import LoopError
from loop.outputs import ANYTHING, write_file
from loop.request_log.settings import PROVIDERS_OF, config_folder


class _Receipt(BaseModel):
    file: Path
    existed: bool
    installed_sha256: str


@dataclass(frozen=True)
class Routing:
    """Routes a client through the proxy for good, and puts its settings back as they were."""

    client: str

    @property
    def backup(self) -> Path:
        return config_folder() / "installs" / f"{self.client}.backup"

    @property
    def _receipt_file(self) -> Path:
        return self.backup.with_suffix(".json")

    def installed_in(self) -> Path | None:
        receipt = self._receipt()
        return receipt.file if receipt else None

    def install(self, file: Path, routed: bytes) -> None:
        """Writes the routed settings. A second install keeps the first backup, the way back."""
        earlier = self._receipt()
        if earlier and earlier.file != file:
            raise LoopError(
                f"{self.client} is already routed in {earlier.file}; "
                f"run `loop request-log disable {self.client}` first"
            )
        if earlier and self._mentions_proxy(file):
            self._require_unchanged(earlier)
            existed = earlier.existed
        else:
            existed = file.exists()
            self.backup.parent.mkdir(0o700, exist_ok=True)
            write_file(self.backup, _content(file), replaces=ANYTHING, private=True)
        receipt = _Receipt(file=file, existed=existed, installed_sha256=_sha256(routed))
        write_file(self._receipt_file, receipt.model_dump_json(), replaces=ANYTHING, private=True)
        write_file(file, routed, replaces=ANYTHING, private=not existed)

    def check_restorable(self) -> None:
        """Refuses if the user has edited a file that still holds the route."""
        receipt = self._receipt()
        if receipt and self._mentions_proxy(receipt.file):
            self._require_unchanged(receipt)

    def restore(self) -> Path | None:
        """Puts the client's settings back, and returns their file if it had to be changed."""
        receipt = self._receipt()
        if receipt is None:
            return None
        self.check_restorable()
        still_routed = self._mentions_proxy(receipt.file)
        if still_routed:
            if receipt.existed:
                write_file(receipt.file, self.backup.read_bytes(), replaces=ANYTHING)
            else:
                receipt.file.unlink()
        self._receipt_file.unlink()
        self.backup.unlink(missing_ok=True)
        return receipt.file if still_routed else None

    def _receipt(self) -> _Receipt | None:
        try:
            return _Receipt.model_validate_json(self._receipt_file.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise LoopError(
                f"{self._receipt_file} is damaged; the old settings are in {self.backup}"
            ) from None

    def _mentions_proxy(self, file: Path) -> bool:
        return any(
            f"/{provider}/{self.client}".encode() in _content(file)
            for provider in PROVIDERS_OF[self.client]
        )

    def _require_unchanged(self, receipt: _Receipt) -> None:
        if _sha256(_content(receipt.file)) != receipt.installed_sha256:
            raise LoopError(
                f"{receipt.file} has changed since it was routed, so it was left alone; take the "
                f"logger's URL out of it and try again (the old file is {self.backup})"
            )


def routing_diff(
    file: Path, wanted: dict[tuple[str, ...], str], replaced: dict[tuple[str, ...], str]
) -> str:
    """Shows the settings that change, and no neighbouring line, which may hold a key."""
    lines = []
    for keys, url in wanted.items():
        if replaced.get(keys) != url:
            if keys in replaced:
                old = re.sub(r"(?<=//)[^/]*@|\?.*", "", replaced[keys])
                lines.append(f"-{'.'.join(keys)} = {old}")
            lines.append(f"+{'.'.join(keys)} = {url}")
    return "\n".join([f"--- {file}", f"+++ {file}", *lines]) if lines else ""


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
