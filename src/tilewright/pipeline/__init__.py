"""The pipeline: it joins any front end to any target."""
