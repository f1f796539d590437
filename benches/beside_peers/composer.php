<?php
// `php composer.php` prints a project, and writes its made-up packages to packages.json, so that it needs no network.
// As Composer's `auto_prepend_file`, it has Excimer write its stacks to excimer.folded.

if (realpath($argv[0]) === __FILE__) {
    mt_srand(1);
    $packages = [];
    foreach (range(0, 199) as $number) {
        foreach (range(0, 59) as $release) {
            $required = [];
            for ($i = 0; $i < 4 && $number < 199; $i++) {
                $required["made/up" . mt_rand($number + 1, 199)] = "^1." . mt_rand(0, 30) . " || ^2.0";
            }
            $package = ["name" => "made/up$number", "version" => "1.$release.0", "require" => $required];
            $packages[$package["name"]][$package["version"]] = $package + ["type" => "metapackage"];
        }
    }
    $repositories = ["packagist.org" => false, "local" => ["type" => "composer", "url" => "file://" . getcwd()]];
    file_put_contents("packages.json", json_encode(["packages" => $packages]));
    echo json_encode(["repositories" => $repositories, "require" => ["made/up0" => "*"]]);
    return;
}

$excimer = new ExcimerProfiler;
$excimer->setEventType(EXCIMER_CPU);
$excimer->setPeriod(0.001);
$excimer->start();
register_shutdown_function(function () use ($excimer) {
    $excimer->stop();
    file_put_contents("excimer.folded", $excimer->getLog()->formatCollapsed());
});
