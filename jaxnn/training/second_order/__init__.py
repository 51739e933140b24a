"""Methods that use curvature: Levenberg-Marquardt, error bars, and what L-BFGS needs."""
