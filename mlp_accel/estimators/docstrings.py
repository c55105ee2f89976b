"""The numpydoc sections that estimators share."""

import re
from inspect import cleandoc

_ELLIPSIS_ENTRY = re.compile(r"^\.\.\.(?:\n    .*)+", re.MULTILINE)

SHARED_PARAMETERS = """\
hidden_layer_sizes : int or sequence of int, default=(100,)
    The width of each hidden layer.
activation : str or sequence of str, default="relu"
    One name, or one for each hidden layer: "identity", "logistic" (or "sigmoid"), "tanh",
    "relu", "leaky_relu", "selu", "elu", "softplus", "gelu", "gelu_tanh", "silu", "mish", "sine",
    or a name from `register_activation`.
solver : {"adam", "adamw", "sgd", "rmsprop", "lbfgs"}, default="adam"
    The optimizer. "adamw" is "adam" with a default `weight_decay` of 0.01.
alpha : float, default=0.0001
    The strength of the L2 penalty on the weights.
batch_size : int or "auto", default="auto"
    The rows in each step. "auto" is 200, or all rows if there are fewer.
learning_rate : str or callable, default="constant"
    The schedule: "constant", "cosine", "linear", or for sgd and rmsprop "invscaling" or
    "adaptive". A callable maps the step, counted from 0, to a factor on `learning_rate_init`.
learning_rate_init : float, default=0.001
    The learning rate before the schedule is applied.
power_t : float, default=0.5
    The exponent of "invscaling".
max_iter : int, default=200
    The maximum number of epochs, or of lbfgs iterations.
shuffle : bool, default=True
    Whether to shuffle the rows in each epoch.
random_state : int, RandomState or None, default=None
    Seeds the initial weights, the validation split, the row order and dropout.
tol : float, default=0.0001
    The minimum improvement of the loss or score; for lbfgs, the gradient tolerance.
verbose : bool, default=False
    Whether to print the loss of each epoch.
warm_start : bool, default=False
    Whether `fit` continues the previous fit instead of starting a new one.
momentum : float, default=0.9
    The momentum of sgd.
nesterovs_momentum : bool, default=True
    Whether sgd uses Nesterov's form of momentum.
early_stopping : bool, default=False
    Whether to stop on validation rows instead of the training loss, and keep the best epoch.
validation_fraction : float, default=0.1
    The fraction of rows that `early_stopping` holds out, unless `fit` receives `X_val`.
beta_1 : float, default=0.9
    The decay of Adam's mean gradient.
beta_2 : float, default=0.999
    The decay of Adam's mean squared gradient.
epsilon : float, default=1e-8
    Added to the denominator of adam, adamw and rmsprop.
n_iter_no_change : int or inf, default=10
    The number of consecutive epochs without an improvement of `tol` that are allowed.
max_fun : int, default=15000
    The maximum number of loss evaluations of lbfgs.
dropout : float, default=0.0
    The fraction of each hidden layer's outputs that a training step sets to zero.
weight_decay : float or None, default=None
    Each step multiplies the weights by 1 - learning rate * `weight_decay`. None is 0.01 for
    adamw, and otherwise 0.
rho : float, default=0.9
    The decay of RMSprop's mean squared gradient.
monitor : {"score", "loss"}, default="score"
    The value on the validation rows that `early_stopping` monitors.
normalization : {"layer", "rms", "batch"} or None, default=None
    The normalization between each hidden dense layer and its activation.
residual : bool, default=False
    Whether a hidden layer as wide as the one before it computes `x + layer(normalize(x))`.
warmup : int or float, default=0
    The length of a linear learning-rate warm-up: in steps, or as a fraction of `max_iter` epochs.
clip_norm : float or None, default=None
    The maximum global norm of a batch's mean gradient.
dtype : {"float32", "float64"} or None, default=None
    The type of the parameters. None follows the input, or is float32 with a reduced `precision`.
precision : {"float32", "tf32", "bfloat16"}, default="float32"
    The format to which the operands of matrix products are rounded. "float32" does not round.
backend : {"auto", "numba", "numpy", "cupy"} or None, default=None
    None reads `MLP_ACCEL_BACKEND`, and otherwise means "auto".
n_jobs : int or None, default=None
    The maximum number of threads. None uses idle cores when that is faster."""

SHARED_ATTRIBUTES = """\
coefs_ : list of ndarray of shape (inputs, outputs)
    The weights of each dense layer. Edits take effect in the next prediction or epoch.
intercepts_ : list of ndarray of shape (outputs,)
    The biases of each dense layer.
normalization_params_ : list of dict of ndarray
    Only with `normalization`: each hidden layer's "scales", and where they exist its "shifts",
    "running_mean" and "running_variance".
loss_ : float
    The last training loss, including the L2 penalty.
best_loss_ : float or None
    The lowest training loss; None with `early_stopping`.
loss_curve_ : list of float
    The training loss of each epoch. lbfgs does not set it.
validation_scores_ : list of float or None
    The accuracy or R² on the validation rows after each epoch.
validation_loss_curve_ : list of float or None
    The loss on the validation rows after each epoch.
best_validation_score_ : float or None
    The validation score of the epoch that `early_stopping` kept.
t_ : int
    The number of training rows processed.
n_iter_ : int
    The number of epochs or iterations in the last call.
n_layers_ : int
    The number of layers, including the input and the output.
n_outputs_ : int
    The number of output units, or of regression targets.
out_activation_ : str
    The name of the output function.
n_features_in_ : int
    The number of input columns.
feature_names_in_ : ndarray of str
    The column names, if `X` had any."""


def insert_shared_sections[T: type](cls: T) -> T:
    return expand_docstring(cls, SHARED_PARAMETERS, SHARED_ATTRIBUTES)


def expand_docstring[T: type](cls: T, *sections: str) -> T:
    """Replace each entry named `...` with the next of `sections`.

    An editor reads the source, and so shows the description of that entry instead.
    """
    texts = iter(sections)
    cls.__doc__ = _ELLIPSIS_ENTRY.sub(lambda _: next(texts), cleandoc(cls.__doc__ or ""))
    return cls
