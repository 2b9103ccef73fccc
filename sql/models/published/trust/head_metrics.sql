-- is_live marks the production model's rows: a model's id is the id of the run that fitted it.
select
    run_id,
    aspect_id,
    aspects.aspect_name,
    aspects.kind,
    metrics.label_source,
    metrics.head,
    metrics.head_note,
    metrics.loss,
    metrics.gamma,
    metrics.n_train,
    metrics.n_test,
    metrics.true_positives,
    metrics.false_positives,
    metrics.false_negatives,
    metrics.true_negatives,
    metrics.accuracy,
    metrics.balanced_accuracy,
    metrics.precision_positive,
    metrics.recall_positive,
    metrics.f1_positive,
    metrics.precision_negative,
    metrics.recall_negative,
    metrics.f1_negative,
    metrics.roc_auc,
    metrics.pr_auc,
    metrics.mcc,
    metrics.kappa,
    metrics.detection_f1,
    coalesce(run_id = getvariable('model_id'), false) as is_live
from warehouse.history.head_metrics as metrics
left join aspects using (aspect_id)
order by run_id, aspect_id, metrics.label_source
