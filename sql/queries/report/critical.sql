-- One row per review of the last 28 days with a flagged or confirmed critical complaint.
-- n_all is the number of such reviews before the limit applies.
select
    reviews.*,
    list(aspects.aspect_name order by aspects.aspect_name) as aspect_names,
    list(critical_complaints.evidence) as evidence,
    bool_or(critical_complaints.status = 'confirmed') as is_confirmed,
    count(*) over () as n_all
from critical_complaints
inner join reviews using (review_id)
inner join aspects using (aspect_id)
where
    critical_complaints.status in ('flagged', 'confirmed')
    and reviews.reviewed_at::date > (select max(apps.last_reviewed_at)::date - 28 from apps)
group by all
order by reviews.reviewed_at desc, review_id asc
limit 500
