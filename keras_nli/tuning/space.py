"""Conversion of the entries' search spaces to keras-tuner's hyperparameters, and of a trial's values to settings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from keras_tuner import HyperParameters
from keras_tuner.engine.hyperparameters import Boolean, Choice, Fixed, Float, HyperParameter, Int
from keras_tuner.src.engine.conditions import Parent

from keras_nli import zoo
from keras_nli.utils.errors import ConfigurationError, make_unknown_name_error
from keras_nli.utils.types import Config
from keras_nli.zoo.spaces import Range, Space, create_default_space

ARCHITECTURE_KEY, VECTORS_KEY = "architecture", "vectors"
# Set in the values of a trial that uses an entry's defaults, including those that are outside the space.
DEFAULTS_KEY = "tuner/defaults"
# Typical learning rates, as multiples of Adam's.
LEARNING_RATE_SCALES = {"adadelta": 1000, "sgd": 100, "adagrad": 30}

Domain: TypeAlias = Range | Sequence[Any]


class SearchSpace:
    """The fixed settings, defaults and searched domains of each entry in `names`.

    With several names, each entry has separate hyperparameters, such as `esim/units`. A hyperparameter that the user
    declares to keras-tuner without a prefix replaces all of them. `stored_defaults`, by entry name, replace the
    entries' current defaults.
    """

    def __init__(
        self,
        names: Sequence[str],
        pretrained: bool,
        fixed_settings: Config,
        overrides: Space,
        vector_names: Sequence[str],
        stored_defaults: Mapping[str, Config],
        is_version_1: bool = False,
    ) -> None:
        entries = [zoo.entry(name) for name in dict.fromkeys(names)]
        if is_version_1:
            entries = [entry.with_version_1_defaults() for entry in entries]
        if not entries:
            raise ConfigurationError(f"`names` must contain at least one zoo name. Received: names={names!r}.")
        for setting in fixed_settings.keys() & overrides.keys():
            raise ConfigurationError(f"`{setting}` is both fixed and searched. Remove one of the two.")
        # A setting is skipped for an entry only if another entry has it, so that the entry rejects unknown names.
        known_settings = {setting for entry in entries for setting in entry.hyperparameters}
        self.entries = {entry.name: entry for entry in entries}
        self.names = list(self.entries)
        self.defaults: dict[str, Config] = {}
        self.domains: dict[str, dict[str, Domain]] = {}
        self._explicit_settings: dict[str, Config] = {}
        self._scales_learning_rates = "learning_rate" not in overrides
        for entry in entries:
            name, skipped_settings = entry.name, known_settings - entry.hyperparameters.keys()
            changed_defaults = _get_changed_defaults(entry, pretrained, stored_defaults.get(name, {}))
            self._explicit_settings[name] = changed_defaults | {
                setting: value for setting, value in fixed_settings.items() if setting not in skipped_settings
            }
            self.defaults[name] = entry.resolve_settings(pretrained, self._explicit_settings[name])
            entry.resolve_settings(pretrained, dict.fromkeys(overrides.keys() - known_settings))
            domains = entry.search_space(pretrained)
            domains |= {
                key: domain for key, domain in create_default_space(changed_defaults).items() if key not in entry.space
            }
            self.domains[name] = {
                setting: _normalize_domain(entry, pretrained, setting, domain)
                for setting, domain in (domains | dict(overrides)).items()
                if domain is not None and setting not in skipped_settings and setting not in fixed_settings
            }
            if len(vector_names) > 1:
                self.defaults[name][VECTORS_KEY], self.domains[name][VECTORS_KEY] = vector_names[0], list(vector_names)

    def declare_hyperparameters(self, hp: HyperParameters) -> None:
        """Add to `hp` the hyperparameters that the user has not declared in it."""
        if len(self.names) > 1:
            hp.merge([Choice(ARCHITECTURE_KEY, self.names)], overwrite=False)
        for name in self.names:
            declared = _get_unconditional_hyperparameters(hp)
            parameters = [parameter for _, parameter in self._iterate_hyperparameters(name, declared)]
            hp.merge([parameter for parameter in parameters if parameter.name not in declared], overwrite=False)

    def get_trial_settings(self, hp: HyperParameters) -> tuple[str, Config]:
        """Return a trial's entry name, and its fixed and searched settings."""
        self.declare_hyperparameters(hp)
        name, declared = hp.values.get(ARCHITECTURE_KEY, self.names[0]), _get_unconditional_hyperparameters(hp)
        if name not in self.names:
            raise make_unknown_name_error("architecture in this search:", name, self.names)
        defaults = self.defaults[name]
        if hp.values.get(DEFAULTS_KEY):
            return name, self._explicit_settings[name] | {setting: defaults[setting] for setting in self.domains[name]}
        parameters = self._iterate_hyperparameters(name, declared)
        samples = {setting: hp[parameter.name] for setting, parameter in parameters if hp.is_active(parameter)}
        samples |= {setting: hp[setting] for setting in declared if setting in defaults}
        # keras-tuner's Choice converts booleans to integers.
        samples |= {setting: bool(value) for setting, value in samples.items() if isinstance(defaults[setting], bool)}
        return name, self._explicit_settings[name] | samples

    def create_default_trials(self) -> list[HyperParameters]:
        """Return, for each entry, the hyperparameters of the trial that uses its defaults."""
        trials = []
        for name in self.names:
            hp = HyperParameters()
            hp.values |= {ARCHITECTURE_KEY: name} if len(self.names) > 1 else {}
            self.declare_hyperparameters(hp)
            hp.values[DEFAULTS_KEY] = True
            trials.append(hp)
        return trials

    def _iterate_hyperparameters(
        self, name: str, declared: Mapping[str, HyperParameter]
    ) -> Iterator[tuple[str, HyperParameter]]:
        """Yield each searched setting of the entry `name`, with a hyperparameter that samples it."""
        prefix, conditions = (f"{name}/", [Parent(ARCHITECTURE_KEY, name)]) if len(self.names) > 1 else ("", [])
        domains, defaults = self.domains[name], self.defaults[name]
        for setting, domain in domains.items():
            if setting not in declared and not (setting == "learning_rate" and self._scales_learning_rates):
                yield setting, _create_hyperparameter(prefix + setting, domain, defaults[setting], conditions)
        if "learning_rate" in declared or "learning_rate" not in domains or not self._scales_learning_rates:
            return
        # No single range suits both Adam and Adadelta, so each scale has a separate, conditional learning rate.
        parent_name = "optimizer" if "optimizer" in declared else f"{prefix}optimizer"
        optimizers: Any = domains.get("optimizer", [defaults["optimizer"]])
        default_scale = LEARNING_RATE_SCALES.get(zoo.entry(name).recipe.optimizer, 1)
        optimizers_by_scale: dict[float, list[str]] = {}
        for optimizer in declared[parent_name].values if parent_name in declared else optimizers:
            optimizers_by_scale.setdefault(LEARNING_RATE_SCALES.get(optimizer, 1) / default_scale, []).append(optimizer)
        is_conditional = len(optimizers_by_scale) > 1
        for scale, group in optimizers_by_scale.items():
            rate_name = prefix + (f"{group[0]}_learning_rate" if is_conditional and scale != 1 else "learning_rate")
            rate_conditions = [*conditions, Parent(parent_name, group)] if is_conditional else conditions
            domain, default = _scale_domain(domains["learning_rate"], scale), defaults["learning_rate"] * scale
            yield "learning_rate", _create_hyperparameter(rate_name, domain, default, rate_conditions)


def _get_changed_defaults(entry: zoo.Entry, pretrained: bool, stored_defaults: Config) -> Config:
    current_defaults = entry.resolve_settings(pretrained, {})
    return {name: value for name, value in stored_defaults.items() if value != current_defaults.get(name, value)}


def _get_unconditional_hyperparameters(hp: HyperParameters) -> dict[str, HyperParameter]:
    return {parameter.name: parameter for parameter in hp.space if not parameter.conditions}


def _normalize_domain(entry: zoo.Entry, pretrained: bool, setting: str, domain: Domain) -> Domain:
    """Return `domain` in a form that keras-tuner accepts, after `entry` has validated its values."""
    if not isinstance(domain, Range):
        if isinstance(domain, str) or not isinstance(domain, Sequence) or not domain:
            raise ConfigurationError(f"The domain of `{setting}` must be a Range or a list. Received: {domain!r}.")
        if isinstance(entry.hyperparameters[setting], float):
            domain = [float(value) if type(value) is int else value for value in domain]
        domain = list(dict.fromkeys(domain))
        if len(set(map(type, domain))) > 1 or not isinstance(domain[0], str | int | float):
            raise ConfigurationError(
                f"The values of `{setting}` must be all numbers, all strings or all booleans. Received: {domain}."
            )
    for value in (domain.low, domain.high) if isinstance(domain, Range) else domain:
        entry.build_recipe(entry.resolve_settings(pretrained, {setting: value}))
    return domain


def _scale_domain(domain: Domain, scale: float) -> Domain:
    if isinstance(domain, Range):
        return Range(domain.low * scale, domain.high * scale, domain.log)
    return [value * scale for value in domain]


def _create_hyperparameter(name: str, domain: Domain, default: Any, conditions: list[Parent]) -> HyperParameter:
    if isinstance(domain, Range):
        parameter_class, sampling = Int if isinstance(default, int) else Float, "log" if domain.log else "linear"
        default = min(max(default, domain.low), domain.high)
        return parameter_class(name, domain.low, domain.high, sampling=sampling, default=default, conditions=conditions)
    default = domain[domain.index(default) if default in domain else 0]
    if len(domain) == 1:
        return Fixed(name, default, conditions=conditions)
    if isinstance(default, bool):
        return Boolean(name, default, conditions=conditions)
    return Choice(name, list(domain), default=default, conditions=conditions)
