"""The `[alerts]` table: when revalidation calls for a person. None of it changes the result."""

from typing import Any

from pydantic import Field, SecretStr, model_validator

from wfo_dist.study.section import Section


class AlertSettings(Section):
    """`webhook` is a URL, or `$NAME` for the environment variable that holds one."""

    shortfall: float = Field(default=2.35, gt=0)
    drawdown: float = Field(default=6, gt=0)
    stale_sessions: int = Field(default=2, ge=0)
    restated_tolerance: float = Field(default=1e-4, ge=0)
    trust_last_line: bool = False
    webhook: SecretStr | None = None
    webhook_always: bool = False

    @model_validator(mode="before")
    @classmethod
    def _check_webhook(cls, table: Any) -> Any:
        # Not a check of the field, whose message would quote the secret.
        url = table.get("webhook") if isinstance(table, dict) else None
        if url is None or isinstance(url, SecretStr):
            return table
        if not isinstance(url, str) or not url.startswith(("https://", "http://", "$")):
            raise ValueError('webhook must be one URL, "https://...", or a variable that holds one, "$NAME"')
        return table
