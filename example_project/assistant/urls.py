from django.urls import path

from example_project.assistant import views

app_name = "assistant"
urlpatterns = [
    path("", views.index, name="index"),
    path("<uuid:pk>/", views.chat, name="chat"),
    path("turns/<int:pk>/stream/", views.stream, name="stream"),
    path("turns/<int:pk>/stop/", views.stop, name="stop"),
    path("refunds/", views.refunds, name="refunds"),
    path("refunds/<int:pk>/", views.decide, name="decide"),
]
