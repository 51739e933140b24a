"""Methods that use curvature: Gauss-Newton matrices, Levenberg-Marquardt, and Laplace."""
