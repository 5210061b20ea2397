"""MariaDB or MySQL. Needs the `db` extra. docs/database.md describes the schema."""
