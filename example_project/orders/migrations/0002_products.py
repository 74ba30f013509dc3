from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

PRODUCTS = [("Notebook", "6.50", 500), ("Desk lamp", "39.00", 20), ("Armchair", "480.00", 1)]


def stock_the_shop(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    products = apps.get_model("orders", "Product").objects.using(editor.connection.alias)
    for name, price, stock in PRODUCTS:
        products.get_or_create(name=name, defaults={"price": price, "stock": stock})


class Migration(migrations.Migration):
    dependencies = [("orders", "0001_initial")]
    operations = [migrations.RunPython(stock_the_shop, migrations.RunPython.noop)]
