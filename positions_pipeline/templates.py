"""Loads the HTML templates of the status board and the attribution report."""

import jinja2


def templates_of(package: str) -> jinja2.Environment:
    """Returns the templates in the package's `page` folder. They escape every value they print."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
