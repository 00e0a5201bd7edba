"""The papers' tables: what each is (`catalogue`), how it is made (`run`, `artifacts`), and how it is shown."""
