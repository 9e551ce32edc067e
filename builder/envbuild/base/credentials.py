"""Telling credentials from other text, by their own shape or by the name that they go under."""

import re
from urllib.parse import urlsplit

# These take no credential in a path, and their paths are full of long names and hashes.
_FORGES = ("github.com", "githubusercontent.com", "gitlab.com", "bitbucket.org", "huggingface.co")
_TOKEN = re.compile(
    r"[A-Za-z0-9]{16}|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}|^(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w=-]{20,}$"
)
_BEFORE_A_HASH = re.compile(r"archive|resolve|raw|tarball|zipball|[0-9a-f]{2}")

_KNOWN_SHAPE = re.compile(
    r"://[^/\s]*@|PRIVATE KEY-----|\b(?i:bearer|basic) [\w.~+/=-]{16}"
    r"|(?i:token|secret|passw(or)?d|pwd|(api|access|account)[_-]?key|sig(nature)?)"
    r"[\"']? ?[=:] ?[\"']?[\w%+/-]{6}"
    r"|\b(hf_|api_org_|gh[pousr]_|github_pat_|glpat-|pypi-|xox[a-z]-|[rs]k[-_]|nvapi-|gsk_|r8_|npm_|dckr_pat_"
    r"|wandb_v1_|KGAT_|AIza|eyJ)(?=[a-z_-]{0,60}[A-Z0-9]|[a-z]{30})[\w-]{20}|\bA[KS]IA[A-Z0-9]{16}"
)
_SURE_NAME = re.compile(
    r"(PASSW(OR)?D|PASSPHRASE|SECRET|CREDENTIALS?|APIKEY|(^|_)(AUTH|ACCESS|API)?TOKEN|_(PASS|PWD|PAT)"
    r"|(API|ACCESS|SECRET|PRIVATE|KAGGLE|WANDB|LICENSE|ENCRYPTION|SIGNING)_KEY)_?\d*$"
)
_LIKELY_NAME = re.compile(r"PASS|SECRET|CREDENTIAL|TOKEN(?!IZ)|KEY|AUTH(?!OR$)|COOKIE|WEBHOOK")
_OF_A_TOKENIZER = re.compile(r"(^|_)(PAD|EOS|BOS|UNK|SEP|CLS|MASK|STOP|START|END|EOT|IMAGE|SPECIAL)_TOKEN$")
_HARMLESS = re.compile(r"[01]?|true|false|<[^\s<>]+>|\[[A-Z]+\]|(/[a-z_.][\w.-]*){2,}", re.IGNORECASE)
"""A switch, a tokenizer's token, or the path of a file that has the credential."""


def is_credential(name: str, value: str) -> bool:
    """Whether a variable seems to hold one."""
    name = name.upper()
    urls = re.findall(r"https?://[^\s,]+", value)
    if _KNOWN_SHAPE.search(value) or any(map(_has_random_path, urls)):
        return True
    looks_random = any(_is_random(part) for part in value.split("/"))
    if _HARMLESS.fullmatch(value) and not looks_random:
        return False
    if _SURE_NAME.search(name) and not _OF_A_TOKENIZER.search(name):
        return True
    return looks_random and bool(_LIKELY_NAME.search(name))


def may_hold_token(url: str) -> bool:
    """Whether something in the address, other than its login and query, looks like a credential."""
    if re.search(r":(?!\d*$)", urlsplit(url).netloc.rpartition("@")[2].rpartition("]")[2]):
        return True  # A password with a slash in it.
    return bool(_suspect_folders(url))


def without_tokens(text: str) -> str:
    """Text in whose URLs the folders that look random are left out."""

    def masked(match: re.Match[str]) -> str:
        url = match[0]
        for folder in filter(_is_random, _suspect_folders(url)):
            url = url.replace(f"/{folder}/", "/.../")
        return url

    return re.sub(r"https?://[^\s\[\]]{1,2000}", masked, text)


def _has_random_path(url: str) -> bool:
    """As an index's or a webhook's may have."""
    return without_tokens(f"{url}/") != f"{url}/"


def _is_random(word: str) -> bool:
    return bool(_TOKEN.search(word) and re.search(r"\d", word))


def _suspect_folders(url: str) -> list[str]:
    scheme, _, rest = url.partition("://")
    host, _, path = re.split(r"[?#]", rest)[0].partition("/")
    name = host.rpartition("@")[2].partition(":")[0].lower()
    if scheme.endswith("file") or f".{name}".endswith(tuple(f".{forge}" for forge in _FORGES)):
        return []
    folders = path.partition("@")[0].split("/")[:-1]
    return [
        folder
        for before, folder in zip(["", *folders], folders, strict=False)
        if _TOKEN.search(folder)
        and not (_BEFORE_A_HASH.fullmatch(before) and re.fullmatch(r"[0-9a-f]{40,64}", folder))
    ]
