"""The `positions` command. A subcommand's module, with its slow libraries, loads only on use."""

import atexit
import gc
import importlib
import io
import sys
import traceback

import click

from positions_pipeline.errors import Exit, PipelineError
from positions_pipeline.redaction import redact

_MODULES = {
    "running": ("run", "rerun", "ui", "prune"),
    "status": ("status",),
    "monitoring": ("watchdog", "doctor"),
    "looking": ("show", "sql", "versions", "diff"),
    "reporting": ("attribution", "returns", "export", "report"),
    "decisions": ("accept", "skip", "dismiss", "lock", "unlock", "suppress"),
    "inspect": ("inspect",),
    "demo": ("demo",),
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}
_EPILOG = """\b
POSITIONS_CONFIG names the configuration; without it, the built-in demo runs.
Exit codes: 0 all is well, 1 code or infrastructure failed, 2 wrong usage or
configuration, 3 data refused, missing or not finished."""


class _Commands(click.Group):
    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        module = _MODULE_OF.get(name)
        return getattr(importlib.import_module(f"{__name__}.{module}"), name) if module else None

    def invoke(self, context: click.Context) -> None:
        """A subcommand may return its exit code."""
        try:
            code = super().invoke(context) or Exit.OK
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            click.echo(redact(_explained(error)), err=True)
            code = error.exit if isinstance(error, PipelineError) else Exit.FAILED
        context.exit(code)


def _explained(error: Exception) -> str:
    if isinstance(error, PipelineError):
        return str(error)
    cause = getattr(error, "orig", error)
    library = type(cause).__module__.partition(".")[0]
    said = f"{type(cause).__name__}: {str(cause).strip()}"
    if library in ("sqlalchemy", "sqlite3", "psycopg2", "dagster_postgres"):
        return f"The run history or Dagster's database cannot be used. {said}"
    if isinstance(error, OSError) or library in ("botocore", "aiobotocore", "redis", "kombu"):
        return f"The store, a file or a service cannot be used. {said}"
    return f"{''.join(traceback.format_exception(error))}The code failed, not the data. {said}"


_CONTEXT = {"help_option_names": ["-h", "--help"], "show_default": True}

# Click lists these names, and suggests one of them for a mistyped command.
_UNLOADED = [click.Command(name) for name in _MODULE_OF]


@click.group(cls=_Commands, commands=_UNLOADED, epilog=_EPILOG, context_settings=_CONTEXT)
@click.version_option(package_name="positions-pipeline")
def main() -> None:
    """Turn holdings and benchmark files into checked input for performance attribution."""


def console() -> None:
    """The entry point of the installed `positions` command."""
    # Importing Dagster makes many objects and next to no garbage, so looking for it wastes time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # The locale's encoding may lack the letters in a security's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    main()
