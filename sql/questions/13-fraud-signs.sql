-- Are there signs of fraud, missing money or abusive debt collection?
with unrejected_complaints as (
    select
        apps.app_name, critical.aspect_name, critical.status,
        apps.last_reviewed_at::date as up_to,
        critical.reviewed_at > apps.last_reviewed_at - interval 90 day as is_recent
    from critical_complaints as critical
    inner join apps using (app_id)
    where critical.status != 'rejected'
)

select
    app_name, aspect_name, up_to,
    count(*) filter (is_recent and status != 'borderline') as n_in_90_days,
    count(*) filter (is_recent and status = 'confirmed') as n_of_them_confirmed,
    count(*) filter (is_recent and status = 'borderline') as n_more_borderline,
    count(*) filter (status != 'borderline') as n_ever
from unrejected_complaints
group by app_name, aspect_name, up_to
having n_in_90_days > 0
order by n_in_90_days desc, n_ever desc, app_name asc, aspect_name asc
