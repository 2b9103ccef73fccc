-- What do they praise?
select
    app_name, aspect_name, n_reviews, n_positive,
    praise_rate, praise_rate_low, praise_rate_high, has_enough_reviews, period_start, coverage
from named_sentiment
where
    grain = 'quarter' and is_latest and n_positive > 0
    and aspect_id not in (select aspects.aspect_id from aspects where aspects.is_fallback)
qualify row_number() over (partition by app_id order by n_positive desc, aspect_id asc) <= 3
order by app_name asc, n_positive desc
