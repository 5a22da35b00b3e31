"""The `[alerts]` table: when revalidation calls for a person. None of it changes the result."""

from typing import Any

from pydantic import Field, SecretStr, model_validator

from wfo_dist.study.section import Section


class AlertSettings(Section):
    shortfall: float = Field(default=2.35, gt=0)
    """Alert when the last year's returns fall short of the earlier mean by this many standard errors."""
    drawdown: float = Field(default=6, gt=0)
    """Alert when the fall from the last quarter's peak exceeds this many standard deviations of a quarter."""
    stale_sessions: int = Field(default=2, ge=0)
    """Alert when the data lacks more than this many sessions up to today."""
    restated_tolerance: float = Field(default=1e-4, ge=0)
    """Alert when a past price has changed by more than this fraction, beyond rounding."""
    trust_last_line: bool = False
    """Take a text file as whole even if its last line has no line end."""
    webhook: SecretStr | None = None
    """The URL that alerts are posted to, or `"$NAME"` for the environment variable that holds it."""
    webhook_always: bool = False
    """Post to the webhook every night, even without an alert."""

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
