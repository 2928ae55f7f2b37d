"""Rendering models lazily changes no statement of a migration."""

from django.db import connection, migrations, models
from django.db.migrations.state import ProjectState

from broker.site.postgres.migration_state import LazyProjectState


def build_model(name, **fields):
    return migrations.CreateModel(
        name, [("id", models.AutoField(primary_key=True)), *fields.items()]
    )


def collect_sql(state):
    migration = migrations.Migration("example", "shop")
    migration.operations = [
        build_model("Order"),
        build_model("Line", order=models.ForeignKey("shop.Order", models.PROTECT)),
        build_model("Tag", lines=models.ManyToManyField("shop.Line")),
        migrations.AddField("Line", "count", models.IntegerField(null=True)),
        migrations.AlterField("Line", "count", models.BigIntegerField(default=1)),
        migrations.AddConstraint(
            "Line", models.CheckConstraint(condition=models.Q(count__gt=0), name="positive")
        ),
        # These change the tables that refer to the model too.
        migrations.AlterField("Order", "id", models.BigAutoField(primary_key=True)),
        migrations.RenameModel("Line", "Item"),
        migrations.RenameField("Item", "order", "purchase"),
        migrations.DeleteModel("Tag"),
    ]
    with connection.schema_editor(collect_sql=True) as editor:
        migration.apply(state, editor, collect_sql=True)
    return editor.collected_sql


def test_lazy_state_gives_the_same_sql_as_djangos(db):
    statements = collect_sql(LazyProjectState())

    assert statements == collect_sql(ProjectState())
    assert any('"shop_line" ALTER COLUMN "order_id" TYPE bigint' in sql for sql in statements)
