"""The experiments of Eshwar et al., and the figures that they published."""
