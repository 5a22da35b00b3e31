"""`wfo compile`: fill this machine's kernel cache."""

import typer

from wfo_dist.cli import options


def compile() -> None:
    """Compile the kernels that most studies need, for an image or a set-up script. Nothing is counted."""
    with options.working("off"):
        from wfo_dist.engine.pipeline import rehearse
        from wfo_dist.jit.disk_cache import cache_root, compiling

        rehearse()
    typer.echo(f"Compiled {compiling.kernels:,} kernels that were not yet in {cache_root()}.")
