"""Tables and a chart from the stored results. It needs neither the peers nor a database."""
