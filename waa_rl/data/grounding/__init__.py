"""Grounding: "click NAME" questions about screens whose widgets the desktop has labelled."""
