"""What all tables of the configuration file have in common."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

EVERY_OTHER = "*"
"""In a list of portfolios, this stands for all those that are delivered and not named."""


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def as_list(value: Any) -> Any:
    """Lets one value be written where a list of them may stand."""
    return [value] if isinstance(value, str | dict) else value


def _as_currency(code: str) -> str:
    if not re.fullmatch("[A-Za-z]{3}", code):
        raise ValueError(f"{code!r} is not a currency code such as USD")
    if code[:2].isupper() and code[2].islower():
        raise ValueError(f"{code!r} names hundredths. Write the whole currency, such as GBP")
    return code.upper()


Texts = Annotated[list[str], BeforeValidator(as_list)]
Currency = Annotated[str, AfterValidator(_as_currency)]
