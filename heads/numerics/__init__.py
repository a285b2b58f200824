"""Numerical routines that the heads share."""
