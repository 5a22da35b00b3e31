"""What vendors call their columns. Each list starts with the name to prefer."""

import re
import unicodedata
from functools import lru_cache

_NAMES = {
    "date": "datetime date timestamp opentime tsevent time dt tradedate tradingday tradingdate day session "
    "gmttime localtime datum fecha data dato dtyyyymmdd yyyymmdd unix epoch unixtimestamp ts t begin "
    "windowstart starttime observationdate datadate traddt dlycaldt 日期 日付 날짜 дата",
    "time": "time hour hora heure ora zeit uhrzeit hhmmss hhmm 时间 時刻 время",
    "symbol": "symbol ticker sym tic stock instrument pair asset tscode code stockcode security permno secid "
    "tckrsymb symbole simbolo 代码 股票代码 銘柄コード тикер",
    "open": "open openprice opening openingprice pxopen priceopen openprc opnpric first erster eroffnung "
    "eroffnungskurs ouverture ouv apertura abertura otwarcie 开盘 开盘价 開盤價 始値 시가 откр открытие",
    "high": "high highprice pxhigh pricehigh highest max hoch hochstkurs haut plushaut maximo maxima "
    "high1 askhi hghpric massimo hoog najwyzszy 最高 最高价 最高價 高値 고가 макс",
    "low": "low lowprice pxlow pricelow lowest min tief tiefstkurs bas plusbas minimo minima laag "
    "low1 bidlo lwpric najnizszy 最低 最低价 最低價 安値 저가 мин",
    "close": "close closelast closeprice closing closingprice pxlast pxclose priceclose clspric settle "
    "settlement last lastprice trdprc1 price prc schlusskurs schluss zuletzt letzter kurs cloture "
    "dernier cierre ultimo fechamento chiusura slot zamkniecie 收盘 收盘价 收盤價 終値 종가 цена закрытие",
    "volume": "volume vol totalvolume pxvolume basevolume volumefrom sharestraded totaltradedquantity "
    "tottrdqty ttltrdqnty ttltradgvol acvoluns stucke volumen volumi wolumen "
    "成交量 出来高 거래량 объем tickvol tickvolume",
    "adj_close": "adjclose adjustedclose adjusted",
}
NAMES = {role: names.split() for role, names in _NAMES.items()}
ROLES = {name: (role, rank) for role in reversed(NAMES) for rank, name in enumerate(NAMES[role])}
PRICES = ("open", "high", "low", "close")
_ADJUSTED = re.compile(
    r"(split)?adj(usted|ustment)?|ajus(tee?|tad[oa])?|bereinigter?|angepasster?|rettificat[oa]|調整後?|調整済み?|[前后]?复权|수정"
)
_SIDE = re.compile(r"^(bid|ask|offer)|(bid|ask|offer)$")
ROLL_LIKE = re.compile(
    r"rinfo|roll(over)?s?(gaps?|adj|adjust|adjustment|diff|difference|spread|info|offset)?"
)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without case, accents, punctuation, numbering or a unit: "4. Close (USD)" is "close"."""
    name = re.sub(r"^\d[a-z]?\. |(?<=.)\((?!adj).*\)|(?<=.)\[.*\]", "", name.casefold()[:200])
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name)))
    return unicodedata.normalize("NFC", letters)


@lru_cache(maxsize=4096)
def role_of(name: str) -> tuple[str, int]:
    """What a column of this name holds ("" if unknown), and how far down the preferences the name is."""
    key = plain(name)
    if key in ROLES:
        return ROLES[key]
    if re.fullmatch(r"volume(b?usd[a-z]?|eur|gbp)", key):  # The value traded, which yields to the units.
        return "volume", 101
    if (bare := re.sub(r"(utc|gmt|est|et|usd|eur|gbp)$", "", key)) in ROLES and len(bare) > 3:
        return ROLES[bare][0], 100
    role, rank = ROLES.get(_ADJUSTED.sub("", key, count=1), ("", 0))
    if role in (*PRICES, "volume"):
        return f"adj_{role}", 100 + rank
    return ("volume", 100) if re.fullmatch(r"(?i)volume[ _][a-z]{2,5}", name.strip()) else ("", 0)


@lru_cache(maxsize=4096)
def quoted_role(name: str) -> str:
    """The price that a column such as BidOpen or close_ask quotes, or ""."""
    rest, found = _SIDE.subn("", plain(name), count=1)
    role = ROLES.get(rest, ("", 0))[0]
    return role if found and role in PRICES else ""


def quote_of(name: str) -> tuple[str, str]:
    """A column's side, "bid" or "ask", and the price that it quotes. A bare side is that at the close."""
    side = _SIDE.search(key := plain(name))
    return (
        (side[0].replace("offer", "ask"), "close" if side[0] == key else quoted_role(name))
        if side
        else ("", "")
    )
