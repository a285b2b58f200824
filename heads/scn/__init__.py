"""Stochastic configuration networks. The fitted module is `heads.fitted.SigmoidLayer`."""
