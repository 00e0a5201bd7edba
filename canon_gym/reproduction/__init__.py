"""The papers' tables: what each is (`catalogue`), how it is made (`run`, `workshop`), and how it is shown."""
