from django.urls import path

from example_project.orders import views

app_name = "orders"
urlpatterns = [
    path("", views.index, name="index"),
    path("<int:pk>/", views.detail, name="detail"),
    path("<int:pk>/pay/", views.pay, name="pay"),
    path("<int:pk>/ship/", views.ship, name="ship"),
    path("<int:pk>/cancel/", views.cancel, name="cancel"),
    path("webhook/", views.webhook, name="webhook"),
]
