"""One module for each subcommand of `headway`, and the set-up of its process."""
