from dataclasses import dataclass

from mlp_accel.errors import InputError
from mlp_accel.kernels.formulas import UPDATE_RULES
from mlp_accel.serialization.pickling import VersionedState, export_class
from mlp_accel.utils.checks import check_boolean, check_choice, check_number

OPTIMIZERS = ("sgd", "adam", "adamw", "rmsprop")
ADAMW_WEIGHT_DECAY = 0.01
# The optimizers that use each setting. For any other, a value would be ignored.
_RULE_SETTINGS = {
    "momentum": ("sgd",),
    "nesterov": ("sgd",),
    "beta1": ("adam", "adamw"),
    "beta2": ("adam", "adamw"),
    "rho": ("rmsprop",),
    "epsilon": ("adam", "adamw", "rmsprop"),
}


@export_class
@dataclass(frozen=True)
class Optimizer(VersionedState):
    """The parameter update, without the learning rate and its schedule.

    Parameters
    ----------
    name : {"adam", "adamw", "sgd", "rmsprop"}, default "adam"
        The update rule. "adamw" is Adam with a default `weight_decay` of 0.01.
    momentum : float, default 0.0
        The momentum of "sgd".
    nesterov : bool, default False
        Whether "sgd" uses Nesterov's form of momentum.
    beta1 : float, default 0.9
        The decay of Adam's mean gradient.
    beta2 : float, default 0.999
        The decay of Adam's mean squared gradient.
    rho : float, default 0.9
        The decay of RMSprop's mean squared gradient.
    epsilon : float, default 1e-8
        Added to the denominator of Adam and RMSprop.
    group_lasso : float, default 0.0
        The strength of a proximal step that shrinks each input's weights in the first dense
        layer as a group. The step lowers their root mean square by this times the learning rate.
    clip_norm : float, optional
        Scale the batch's mean gradient down to this global norm, before the L2 term is added.
        Frozen parameters do not count towards the norm.
    ema_decay : float, optional
        Keep a moving average of the parameters with this decay. Validation and the trained
        network use the average. Embedding tables and running statistics are not averaged.
    learning_rate_scales : tuple of float, default ()
        A factor on the learning rate and weight decay for each parameter array; 0 freezes it.
        `Network.fit` derives them from its `layer_learning_rates`.
    """

    name: str = "adam"
    momentum: float = 0.0
    nesterov: bool = False
    beta1: float = 0.9
    beta2: float = 0.999
    rho: float = 0.9
    epsilon: float = 1e-8
    group_lasso: float = 0.0
    clip_norm: float | None = None
    ema_decay: float | None = None
    learning_rate_scales: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        check_choice("optimizer", self.name, OPTIMIZERS)
        check_number("momentum", self.momentum, below=1 + 1e-12)
        check_boolean("nesterov", self.nesterov)
        for name in ("beta1", "beta2", "rho"):
            check_number(name, getattr(self, name), below=1)
        check_number("epsilon", self.epsilon, allow_zero=False)
        check_number("group_lasso", self.group_lasso)
        if self.clip_norm is not None:
            check_number("clip_norm", self.clip_norm, allow_zero=False)
        if self.ema_decay is not None:
            check_number("ema_decay", self.ema_decay, below=1)
        for scale in self.learning_rate_scales:
            check_number("learning_rate_scales", scale)
        object.__setattr__(self, "learning_rate_scales", tuple(self.learning_rate_scales))
        for keyword, names in _RULE_SETTINGS.items():
            if self.name not in names and getattr(self, keyword) != getattr(Optimizer, keyword):
                raise InputError(
                    f"`{keyword}` applies only to {' and '.join(names)}, not to {self.name}; "
                    "leave it out"
                )

    @property
    def rule(self) -> str:
        """The key in `formulas.UPDATE_RULES`."""
        if self.name == "sgd" and self.momentum:
            return "nesterov" if self.nesterov else "momentum"
        return "adam" if self.name == "adamw" else self.name

    @property
    def default_weight_decay(self) -> float:
        return ADAMW_WEIGHT_DECAY if self.name == "adamw" else 0.0

    @property
    def has_average(self) -> bool:
        return self.ema_decay is not None

    @property
    def moment_count(self) -> int:
        """The rows of an engine's state after the parameters: the rule's, then any average."""
        return UPDATE_RULES[self.rule].moments + self.has_average

    @property
    def constants(self) -> tuple[float, ...]:
        """The trailing arguments of the update rule."""
        if self.rule == "adam":
            return 1 - self.beta1, 1 - self.beta2, self.epsilon
        if self.rule == "rmsprop":
            return 1 - self.rho, self.epsilon
        return (self.momentum,) if self.momentum else ()

    def get_rate_scales(self, array_count: int) -> tuple[float, ...]:
        """`learning_rate_scales`, with one value for each of a network's parameter arrays.

        Parameters
        ----------
        array_count : int
            The number of those arrays.
        """
        if len(self.learning_rate_scales) not in (0, array_count):
            raise InputError(
                f"`learning_rate_scales` has {len(self.learning_rate_scales)} values for "
                f"{array_count} parameter arrays"
            )
        return self.learning_rate_scales or (1.0,) * array_count
