-- Which providers get complaints about unauthorised debits, charges or failed transfers?
select
    aspect_name, app_name, n_reviews, n_complaints,
    complaint_rate, complaint_rate_low, complaint_rate_high,
    case
        when coverage = 'none' then 'not covered'
        when not has_enough_reviews then 'too few to tell'
        when coverage = 'partial' then 'partly covered'
    end as caution
from named_sentiment
where
    grain = 'quarter' and is_latest
    and aspect_id in ('unauthorised_debits', 'missing_money', 'fees', 'transfers')
order by aspect_name asc, has_enough_reviews desc, complaint_rate_low desc, app_name asc
