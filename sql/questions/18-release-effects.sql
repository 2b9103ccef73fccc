-- Which problems did a release introduce, and which did it fix?
select
    app_name, app_version, first_seen_on, if(verdict = 'worse', 'brought', 'mended') as effect,
    problem_name, early_n_reports, early_n_reviews,
    previous_version, previous_n_reports, previous_n_reviews, rate_gap_low, rate_gap_high
from problem_versions
where verdict in ('worse', 'better')
order by app_name asc, version_order desc, rate_gap desc
