import json
import os

import pytest

_BLOCK_SIZE, _HEADER_SIZE = 32768, 7  # of LevelDB's log format, which a .wandb file has


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    """The wandb module, offline, without error reporting, and with all its files under `tmp_path`."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true", "CONSOLE": "off"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    module = pytest.importorskip("wandb")
    yield module
    module.teardown()


@pytest.fixture
def read_wandb_run(wandb, tmp_path):
    """Returns the history rows of the finished offline run, and the x-axis of each metric that has its own."""

    def read_run():
        from wandb.proto.wandb_internal_pb2 import Record

        data, offset, payload, records = (
            next(tmp_path.glob("wandb/offline-*/*.wandb")).read_bytes(),
            _HEADER_SIZE,
            b"",
            [],
        )
        while offset < len(data):
            size, kind = int.from_bytes(data[offset + 4 : offset + 6], "little"), data[offset + 6]
            payload += data[offset + _HEADER_SIZE : (offset := offset + _HEADER_SIZE + size)]
            if kind in (1, 4):  # a whole record, or its last fragment
                records.append(Record.FromString(payload))
                payload = b""
            if -offset % _BLOCK_SIZE < _HEADER_SIZE:
                offset += -offset % _BLOCK_SIZE
        rows = [
            {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
            for record in records
            if record.HasField("history")
        ]
        return rows, {record.metric.name: record.metric.step_metric for record in records}

    return read_run
