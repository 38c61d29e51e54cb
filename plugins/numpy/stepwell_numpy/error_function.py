"""`math.erf` as arithmetic, so that a loop which calls it can have lanes and threads."""

from __future__ import annotations

import numpy as np

from stepwell import Value
from stepwell_arith import axioms as arith
from stepwell_arith.elementary.floats import polynomial
from stepwell_arith.operators import where
from stepwell_numpy.kernels import KERNELS

# Least squares at Chebyshev nodes. The second fit is weighted by erfc.
_NEAR = (  # erf(x) / x - 1 in powers of x * x, up to 1
    *(0.12837916709551256, -0.37612638903183543, 0.1128379167094513, -0.026866170643256995),
    *(0.005223977607269946, -0.0008548325982543225, 0.00012055295112667001),
    *(-1.4924740785377576e-05, 1.6447471190594618e-06, -1.6208829856810202e-07),
    *(1.3721520406351094e-08, -7.798543850549947e-10),
)
_FAR = (  # log(erfc(x)) in powers of x - 1, from 1 to `_SATURATED`
    *(-1.8496055099332485, -2.6389675142347366, -0.8431072563614773, -0.04156109798350113),
    *(0.010033824752172274, -0.001977898637288838, 0.00023730647607016263),
    *(2.6322257463674017e-05, -2.7246061623038513e-05, 9.732255001805586e-06),
    *(-2.1885110910071155e-06, 2.425406489640956e-07, 4.023640458514972e-08),
    *(-2.7711612150010043e-08, 7.409782505246842e-09, -1.2332890497905786e-09),
    *(1.3176201973813017e-10, -8.310224364099704e-12, 2.358511302327336e-13),
)
_SATURATED = 6.0


def erf(x: Value) -> Value:
    size = arith.minimum(abs(x), arith.constant(_SATURATED, x.type))
    near = arith.fma(size, polynomial(size * size, {64: _NEAR}), size)
    far = 1.0 - KERNELS[np.exp](polynomial(size - 1.0, {64: _FAR}))
    return arith.copysign(where(size < 1.0, near, far), x)
