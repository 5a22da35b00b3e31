"""Write the real daily bars that the `arch` package ships to configs/bars, for the example studies."""

from pathlib import Path

from arch.data import nasdaq, sp500

FOLDER = Path(__file__).parent / "bars"


def main():
    (FOLDER / "indices").mkdir(parents=True, exist_ok=True)
    for symbol, source in {"SP500": sp500, "NASDAQ": nasdaq}.items():
        source.load().to_csv(FOLDER / "indices" / f"{symbol}.csv")


if __name__ == "__main__":
    main()
