from django.db import migrations


class Migration(migrations.Migration):
    """Each of these models sets `db_table`, so no table is renamed."""

    dependencies = [("retention", "0003_holds_and_erased_text")]
    operations = [
        migrations.RenameModel("Survey", "RetentionScan"),
        migrations.RenameModel("Holding", "RetentionSummary"),
        migrations.RenameModel("HoldingMonth", "MonthlyRetentionSummary"),
    ]
