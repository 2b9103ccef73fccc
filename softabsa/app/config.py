"""The schema of softabsa.toml as frozen pydantic models, and its loader."""

import re
import tomllib
from collections import Counter
from datetime import date
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from softabsa.app.workspace import Workspace
from softabsa.encoding.model_files import DEFAULT_ENCODER
from softabsa.exceptions import SoftabsaError
from softabsa.topics.registry import DEFAULT_SUBSTRATE, SUBSTRATES
from softabsa.utils.user_files import read_text_file, read_toml

# google_play_scraper inserts ids into requests unescaped, so only Android package names are valid.
APP_ID_PATTERN = re.compile(r"[A-Za-z]\w*(\.[A-Za-z]\w*)+", re.ASCII)
LANGUAGE_CODE_PATTERN = re.compile(r"[a-z]{2,3}([-_][A-Za-z0-9]{2,4})?")

PLAY_URL, PLAY_API_URL = "https://play.google.com", "https://androidpublisher.googleapis.com"

ReviewSource = Literal["play-web", "play-api", "apple-feed"]
AppName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
TopicName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class SettingsSection(BaseModel):
    """Base class of immutable settings that reject unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class AlertSettings(SettingsSection):
    """The [alerts] table: delivery destinations and thresholds."""

    slack: SecretStr | None = None
    email: SecretStr | None = None
    webhook: SecretStr | None = None
    heartbeat: SecretStr | None = None  # an uptime monitor's URL, which receives a GET
    blocks: tuple[str, ...] = ()  # Prefect notification blocks, each as "type/name"
    # The decrease in overall Matthews correlation (MCC) that the promotion check tolerates.
    max_mcc_fall: float = Field(0.03, gt=0, le=2)
    # A freshness alert is raised if an app's last complete scrape, or the last release, is older.
    stale_after_hours: float = Field(26, gt=0, le=24 * 366)

    @field_validator("slack", "webhook", "heartbeat")
    @classmethod
    def _validate_secret_url(cls, secret_url: SecretStr) -> SecretStr:
        try:
            HttpUrl(secret_url.get_secret_value())
        except ValueError:  # pydantic's message would contain the secret
            raise ValueError("must be a URL such as https://host/path") from None
        return secret_url

    @field_validator("email")
    @classmethod
    def _validate_email_url(cls, secret_url: SecretStr) -> SecretStr:
        from apprise.exception import AppriseException  # slow to import, and seldom needed
        from apprise.plugins.email import NotifyEmail

        url = secret_url.get_secret_value()
        try:
            recipients = NotifyEmail(**NotifyEmail.parse_url(url)).targets
        except AppriseException, TypeError, ValueError:
            recipients = []
        if not (url.startswith(("mailto://", "mailtos://")) and recipients):
            raise ValueError(
                "must be a URL such as mailtos://user:password@host?to=you@bank.example, "
                "with %40 for any @ in the user name or password"
            )
        return secret_url

    @field_validator("blocks")
    @classmethod
    def _validate_blocks(cls, blocks: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"[a-z0-9-]+/[a-z0-9-]+", block) for block in blocks):
            # The message omits the value, because a user may have pasted a secret URL here.
            raise ValueError('each block must be "type/name", such as "slack-webhook/support"')
        return blocks


class ModelSettings(SettingsSection):
    """The [model] table: the encoder, the supported languages and the training options."""

    encoder: str = DEFAULT_ENCODER
    languages: tuple[str, ...] = Field(("en",), min_length=1)
    epochs: int = Field(3, ge=1, le=50)
    # `loss` and `oversampler` are the strategies against class imbalance in the polarity labels.
    loss: Literal["cross_entropy", "weighted", "focal", "class_balanced", "ldam"] = "focal"
    oversampler: Literal["smote", "adasyn", "kmeans_smote"] | None = None

    @field_validator("languages")
    @classmethod
    def _validate_languages(cls, languages: tuple[str, ...]) -> tuple[str, ...]:
        from softabsa.text.language import validate_languages  # slow, and seldom needed

        return validate_languages(languages)


class App(SettingsSection):
    """An [[apps]] entry: one app to scrape. `id` is its Android package name."""

    id: str
    name: AppName
    category: Annotated[AppName, AfterValidator(str.lower)] | None = None
    # Whether the app serves several countries. If so, comparisons use only its local reviews.
    multi_country: bool = False
    apple_id: int | None = Field(None, gt=0)  # the App Store's numeric id for the app
    play_credentials: Path | None = None  # a service account's JSON key, for the Developer API
    sources: tuple[ReviewSource, ...] | None = None  # `enabled_sources` gives the default

    @property
    def enabled_sources(self) -> tuple[ReviewSource, ...]:
        """The sources to scrape. By default, the Developer API replaces Play's public pages."""
        if self.sources is not None:
            return self.sources
        play_source: ReviewSource = "play-api" if self.play_credentials else "play-web"
        return (play_source, "apple-feed") if self.apple_id else (play_source,)

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        for source, key in ("play-api", "play_credentials"), ("apple-feed", "apple_id"):
            if source in self.enabled_sources and getattr(self, key) is None:
                raise ValueError(f"the source {source} requires `{key}`")
        return self

    @field_validator("id")
    @classmethod
    def _parse_app_id(cls, id_or_url: str) -> str:
        app_id = parse_qs(urlsplit(id_or_url).query).get("id", [id_or_url])[0].strip()
        if not APP_ID_PATTERN.fullmatch(app_id):
            raise ValueError(
                f"{id_or_url!r} is not an app id such as com.modefin.gcbui, nor its Google Play URL"
            )
        return app_id


def _validate_unique_ids(apps: tuple[App, ...]) -> tuple[App, ...]:
    for app_id, count in Counter(app.id for app in apps).items():
        if count > 1:
            raise ValueError(f"{app_id} is listed {count} times")
    return apps


UniqueApps = Annotated[tuple[App, ...], AfterValidator(_validate_unique_ids)]


class ServerSettings(SettingsSection):
    """The URL, the request interval and the timeout for one app store's server."""

    base_url: str
    pause_seconds: float = Field(1, ge=0, le=60)  # the minimum interval between requests
    timeout_seconds: float = Field(10, gt=0, le=600)

    @field_validator("base_url", "api_base_url", check_fields=False)
    @classmethod
    def _validate_base_url(cls, raw_url: str) -> str:
        try:
            url = HttpUrl(raw_url)
        except ValueError:
            raise ValueError("must be a URL such as https://play.google.com") from None
        if url.username or url.password or url.query is not None or url.fragment is not None:
            raise ValueError("must contain no user name, password, query or fragment")
        return str(url).rstrip("/")

    @property
    def is_loopback(self) -> bool:
        """Whether `base_url` points at this machine."""
        host = urlsplit(self.base_url).hostname or ""
        try:
            return ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"


class PlaySettings(ServerSettings):
    """The [play] table: how to scrape Google Play."""

    base_url: str = PLAY_URL
    api_base_url: str | None = None  # the Developer API's URL; `api_settings` gives the default
    languages: tuple[str, ...] = Field(("en",), min_length=1)
    since: date | None = None  # reviews dated earlier are not stored

    @field_validator("languages")
    @classmethod
    def _validate_language_codes(cls, languages: tuple[str, ...]) -> tuple[str, ...]:
        for language in languages:
            if not LANGUAGE_CODE_PATTERN.fullmatch(language):
                raise ValueError(f"{language!r} is not a language code such as en or pt-BR")
        return tuple(dict.fromkeys(languages))

    @property
    def api_settings(self) -> ServerSettings:
        """The Developer API's server settings. A custom `base_url` is also the API's default."""
        default_url = PLAY_API_URL if self.base_url == PLAY_URL else self.base_url
        timing_settings = self.model_dump(include={"pause_seconds", "timeout_seconds"})
        return ServerSettings(base_url=self.api_base_url or default_url, **timing_settings)


class AppleSettings(ServerSettings):
    """The [apple] table: how to scrape the App Store."""

    base_url: str = "https://itunes.apple.com"
    country: Annotated[str, StringConstraints(to_lower=True, pattern="^[A-Za-z]{2}$")] = "gh"


GHANAIAN_APPS = (
    App(id="com.modefin.gcbui", name="GCB Bank", category="bank"),
    App(id="com.absa.gh.mobile.android.ui", name="Absa Ghana", category="bank"),
    App(id="calbank.com.app", name="CalBank", category="bank"),
    App(id="com.breezeghana.ui", name="SC Mobile Ghana", category="bank"),
    App(id="com.affinityafrica.app", name="Affinity", category="bank"),
    App(
        id="com.app.ecobank",
        name="Ecobank",
        category="bank",
        multi_country=True,
        apple_id=1017658759,
    ),
    App(id="com.sbg.mobile.phone", name="Stanbic", category="bank", multi_country=True),
    App(
        id="mtnft.momo.consumer",
        name="MTN MoMo",
        category="wallet",
        multi_country=True,
        apple_id=1474080783,
    ),
    App(id="com.airteltigo.app", name="AT Money", category="wallet"),
    App(id="com.myvodafone.app", name="Telecel Cash", category="wallet"),
    App(id="ma.bits.ghipss_wallet_customer", name="GhanaPay", category="wallet"),
    App(id="com.hubtel.hcb", name="Hubtel", category="payments"),
    App(id="com.dreamoval.slydepay.android.cruise", name="Slydepay", category="payments"),
    App(id="com.cyst.mazzumapp", name="Mazzuma", category="payments"),
    App(
        id="com.chippercash",
        name="Chipper Cash",
        category="payments",
        multi_country=True,
        apple_id=1353631552,
    ),
    App(id="com.expresspay", name="expressPay", category="payments"),
    App(id="com.mtngh.mymtn", name="myMTN Ghana", category="telco"),
    App(id="com.fidocredit", name="Fido", category="lender"),
)


class TopicSettings(SettingsSection):
    """The [topics] table: the topic model that discovers aspects."""

    substrate: str = DEFAULT_SUBSTRATE
    replicates: int = Field(500, ge=1, le=100_000)  # bootstrap resamples of the stability audit
    k_range: tuple[int, int] | None = None  # the minimum and maximum number of topics to try
    names: dict[str, TopicName] = Field(default_factory=dict)
    """User-defined display names, by aspect id."""

    @field_validator("substrate")
    @classmethod
    def _validate_substrate(cls, substrate: str) -> str:
        if substrate not in SUBSTRATES:
            raise ValueError(f"must be one of {', '.join(SUBSTRATES)}; got {substrate!r}")
        return substrate

    @field_validator("k_range")
    @classmethod
    def _validate_k_range(cls, k_range: tuple[int, int] | None) -> tuple[int, int] | None:
        if k_range and not 2 <= k_range[0] <= k_range[1] <= 100:
            raise ValueError(f"must be [min, max] with 2 <= min <= max <= 100; got {list(k_range)}")
        return k_range


class Settings(SettingsSection):
    """The whole of softabsa.toml."""

    my_app: str | None = None
    """The id of the app that comes first in the report, the digest and the explorer."""
    taxonomy: Path | None = None  # a taxonomy file; None means the built-in taxonomy
    seed: int = Field(0, ge=0, lt=2**32)
    keep_releases: int = Field(7, ge=2)  # the number of releases that pruning retains
    dask_scheduler: str | None = None  # an address such as tcp://HOST:8786
    apps: UniqueApps = GHANAIAN_APPS
    play: PlaySettings = PlaySettings()
    apple: AppleSettings = AppleSettings()
    model: ModelSettings = ModelSettings()
    topics: TopicSettings = TopicSettings()
    alerts: AlertSettings = AlertSettings()

    def serialise_model_settings(self) -> str:
        """Return only the settings that affect the model, as JSON. They contain no secret URLs."""
        return self.model_dump_json(
            include={"seed", "model", "topics"}, exclude={"topics": {"names"}}
        )


def load_settings(workspace: Workspace) -> Settings:
    """Return the workspace's settings, or the defaults if it has no settings file.

    Relative paths are resolved against the workspace root.
    """
    if not workspace.settings_file.exists():
        return Settings()
    workspace.restrict_settings_file()
    settings = read_toml(workspace.settings_file, Settings)

    def resolve_path(path: Path | None) -> Path | None:
        return path and workspace.root / path.expanduser()

    apps = tuple(
        app.model_copy(update={"play_credentials": resolve_path(app.play_credentials)})
        for app in settings.apps
    )
    return settings.model_copy(update={"taxonomy": resolve_path(settings.taxonomy), "apps": apps})


def salvage_alert_settings(workspace: Workspace) -> AlertSettings:
    """Return the valid keys of [alerts], even from a settings file that `load_settings` rejects."""
    try:
        text = read_text_file(workspace.settings_file)
    except SoftabsaError:
        return AlertSettings()
    values = _parse_toml_or_empty(text).get("alerts")
    if not isinstance(values, dict):  # a syntax error, or a misspelt table name
        lines = (_parse_toml_or_empty(line.removeprefix("alerts.")) for line in text.splitlines())
        values = {key: value for line in lines for key, value in line.items()}
    try:
        return AlertSettings.model_validate(values)
    except ValidationError as error:
        invalid_keys = {details["loc"][0] for details in error.errors()}
        return AlertSettings.model_validate(
            {key: values[key] for key in values.keys() - invalid_keys}
        )


def _parse_toml_or_empty(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return {}
