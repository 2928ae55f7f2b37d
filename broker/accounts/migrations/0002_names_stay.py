"""Two-person rules and the audit log know staff by name, so a name never changes hands."""

from django.db import migrations

SQL = """
CREATE FUNCTION staff_name_stays() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE integrity_constraint_violation USING CONSTRAINT = 'staff_name_stays',
        MESSAGE = 'A staff member cannot be renamed.';
END $$;
CREATE TRIGGER staff_name_stays BEFORE UPDATE OF username ON auth_user
    FOR EACH ROW WHEN (NEW.username <> OLD.username) EXECUTE FUNCTION staff_name_stays();
CREATE UNIQUE INDEX staff_name_differs_beyond_case ON auth_user (lower(username));
CREATE UNIQUE INDEX staff_email_is_one_members ON auth_user (email) WHERE email <> '';
"""
REVERSE = """
DROP FUNCTION staff_name_stays() CASCADE;
DROP INDEX staff_name_differs_beyond_case, staff_email_is_one_members;
"""


class Migration(migrations.Migration):
    dependencies = [("sign_in", "0001_cache"), ("auth", "0012_alter_user_first_name_max_length")]
    operations = [migrations.RunSQL([SQL], [REVERSE])]
