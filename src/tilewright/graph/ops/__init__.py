"""The operators, each defined once for every front end and every target."""
