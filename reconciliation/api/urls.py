from django.urls import path

from reconciliation.api import approvals, reports, views

urlpatterns = [
    path("actions", views.ActionListView.as_view()),
    path("effects", views.EffectListView.as_view()),
    path("effects/<id:effect_id>", views.EffectDetailView.as_view()),
    path("effects/<id:effect_id>/approvals", approvals.ApprovalView.as_view()),
    path("effects/<id:effect_id>/withdrawals", approvals.WithdrawalCreateView.as_view()),
    path("effects/<id:effect_id>/decisions", views.DecisionCreateView.as_view()),
    path("effects/<id:effect_id>/recoveries", views.RecoveryCreateView.as_view()),
    path("reports/effects", reports.EffectReportView.as_view()),
]
