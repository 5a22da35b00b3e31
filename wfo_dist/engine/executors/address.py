"""What `--ray` may say."""

from wfo_dist.errors import InputError


def check_placement(ray: str, workers: int | None) -> None:
    """Refuse a slip before anything is planned or counted."""
    if workers is not None and workers < 1:
        raise InputError(f"--workers is {workers}. Give 1 or more.")
    if ray not in ("auto", "off", "local"):
        endpoint(ray)


def endpoint(address: str) -> tuple[str, int]:
    host, _, port = str(address).rpartition(":")
    if "/" in host or not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(
            f"{address!r} is not where Ray can be found. Give --ray as auto, off, local or the head's HOST:PORT "
            "(usually port 6379), and $RAY_ADDRESS as HOST:PORT. Run the command on one of the cluster's machines."
        )
    return host.strip("[]"), int(port)
