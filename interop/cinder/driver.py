"""A Cinder driver that needs no kernel support: a volume is a sparse file."""

from pathlib import Path
from typing import Any

from cinder.volume import driver

_GIB = 1 << 30
_CAPACITY_GIB = 100_000


class SparseFiles(driver.VolumeDriver):
    VERSION = "1.0.0"

    def _folder(self) -> Path:
        return Path(self.configuration.config_group)

    def check_for_setup_error(self) -> None:
        self._folder().mkdir(exist_ok=True)

    def create_volume(self, volume: Any) -> None:
        with (self._folder() / volume.name).open("xb") as file:
            file.truncate(volume.size * _GIB)

    def delete_volume(self, volume: Any) -> None:
        (self._folder() / volume.name).unlink()

    def ensure_export(self, *_: object, **__: object) -> None:
        """A file needs no export."""

    create_export = remove_export = terminate_connection = ensure_export

    def initialize_connection(self, volume: Any, *_: object, **__: object) -> dict[str, Any]:
        path = (self._folder() / volume.name).resolve()
        return {"driver_volume_type": "local", "data": {"device_path": str(path)}}

    def secure_file_operations_enabled(self) -> bool:
        """Keeps the backup service from asking `sudo` for the file."""
        return True

    def _update_volume_stats(self) -> None:
        used = sum(file.stat().st_size for file in self._folder().glob("*")) // _GIB
        pool = {
            "pool_name": "pool",
            "total_capacity_gb": _CAPACITY_GIB,
            "free_capacity_gb": _CAPACITY_GIB - used,
            "reserved_percentage": 0,
            "thick_provisioning_support": True,
        }
        self._stats = {
            "volume_backend_name": self.configuration.config_group,
            "vendor_name": "Open Source",
            "driver_version": self.VERSION,
            "storage_protocol": "iSCSI",
            "pools": [pool],
        }
