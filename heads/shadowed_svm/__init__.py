"""Two-stage classification with shadowed sets and an SVM."""
