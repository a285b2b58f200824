"""The runs of `benchmarks.reproduce`, and the published results that they are compared with."""

SEARCHES = ("sca", "pso", "bbo", "random")
# Stage one, then both stages, as the shadowed-set paper reports them.
SVM_CLAIMS = {
    "caltech101": ((90.03, 92.15), (93.33, 94.40), (93.22, 95.10), (92.15, 93.57)),
    "cifar10": ((86.40, 87.52), (94.13, 94.50), (94.26, 94.51), (93.70, 94.05)),
}
NETWORKS = ("vgg16", "resnet18", "googlenet", "mobilenet_v2")


def _build_search_overrides(head: str, settings: str) -> str:
    """Return overrides that compare `head` with every other optimizer, at the same budget."""
    variants = [
        f'{search}:["head.{head}.search={search}"]'
        for search in SEARCHES
        if not head.startswith(search)
    ]
    return f"{settings} heads=[{head}] 'compare={{{','.join(variants)}}}'"


RUNS = {
    "mccnn_paper": "experiment=mccnn_sca_scn_paper",
    "mccnn": "experiment=mccnn_sca_scn",
    "fc_cnn_paper": "experiment=fc_cnn_paper compare=null",
    "fc_cnn_ablations": "experiment=fc_cnn_paper",
    "fc_cnn": "experiment=fc_cnn",
    "elm_paper": "experiment=pso_elm_lrf_paper",
    "elm": "experiment=pso_elm_lrf repeats=10",
    "elm_cifar_paper": "experiment=pso_elm_lrf_cifar_paper",
    "elm_cifar": "experiment=pso_elm_lrf_cifar",
    "elm_cifar_gpu": "experiment=pso_elm_lrf_cifar_gpu",
    "bbo_paper": "experiment=bbo_mlp_paper",
    "bbo": "experiment=bbo_mlp repeats=10",
    "bbo_fruits_paper": "experiment=bbo_mlp_paper data=fruits3 compare=null",
    "bbo_fruits": "experiment=bbo_mlp data=fruits3 repeats=10",
    "svm": "experiment=shadowed_svm",
    "svm_frozen": "experiment=shadowed_svm_frozen",
    "svm_frozen_vgg16": "experiment=shadowed_svm_frozen model=vgg16",
    "svm_cifar_short": "experiment=shadowed_svm_cifar_short",
    "search_sca_scn": _build_search_overrides(
        "sca_scn", "data=fashion_sample model=none repeats=3 head.sca_scn.prototypes=false"
    ),
    "search_pso_elm_lrf": _build_search_overrides(
        "pso_elm_lrf", "model=none data=caltech10 repeats=3"
    ),
    "search_bbo_mlp": _build_search_overrides("bbo_mlp", "experiment=bbo_mlp_paper"),
    # The searches of single weights, which prototypes replace by default.
    "gain_fashion": (
        "data=fashion_sample model=none repeats=10 heads=[sca_scn,scn,bbo_mlp] "
        "head.sca_scn.prototypes=false head.bbo_mlp.prototypes=false "
        "head.bbo_mlp.inputs=[pixels] head.bbo_mlp.components=null 'compare={reduced:["
        '"heads=[sca_scn,bbo_mlp]","head.sca_scn.max_nodes=150","head.bbo_mlp.search=null"]}\''
    ),
}
# The comparison, then "RUN:CLASSIFIER" with the search and without it.
GAINS = [
    ("SCA-SCN over SCN, 300 nodes", "gain_fashion:sca_scn", "gain_fashion:scn"),
    ("the same, 150 nodes against 300", "gain_fashion:reduced/sca_scn", "gain_fashion:scn"),
    ("BBO-MLP over no search", "gain_fashion:bbo_mlp", "gain_fashion:reduced/bbo_mlp"),
    ("PSO-ELM-LRF over ELM-LRF", "elm:pso_elm_lrf", "elm:elm_lrf"),
]
GPU_ONLY = {"fc_cnn_ablations", "elm_cifar_paper", "elm_cifar_gpu"}

# The task, the claim, and "RUN:CLASSIFIER" under the paper's protocol and with Headway's recipe.
CLAIMS: list[tuple[str, str, str | None, str | None]] = [
    ("Fashion-MNIST, MCCNN", "", "mccnn_paper:softmax", "mccnn:softmax"),
    ("Fashion-MNIST, SCA-SCN", "94.05", "mccnn_paper:sca_scn", "mccnn:sca_scn"),
    ("Fruits-360, FC-CNN", "", "fc_cnn_paper:softmax", "fc_cnn:softmax"),
    ("Caltech-10, ELM-LRF", "87.02", "elm_paper:elm_lrf", "elm:elm_lrf"),
    ("Caltech-10, PSO-ELM-LRF", "92.39", "elm_paper:pso_elm_lrf", "elm:pso_elm_lrf"),
    ("CIFAR-10, PSO-ELM-LRF", "87.20", "elm_cifar_paper:pso_elm_lrf", "elm_cifar:pso_elm_lrf"),
    ("the same with 58,240 filters", "", None, "elm_cifar_gpu:pso_elm_lrf"),
    ("the same on ResNet18's feature map", "", None, "svm_cifar_short:pso_elm_lrf"),
    ("Corel-5, BBO-MLP", "84.2", "bbo_paper:bbo_mlp", "bbo:bbo_mlp"),
    ("Corel-5, PSO-MLP", "65.8", "bbo_paper:pso_mlp", "bbo:pso_mlp"),
    ("Three fruits, BBO-MLP", "100", "bbo_fruits_paper:bbo_mlp", "bbo_fruits:bbo_mlp"),
    ("Three fruits, PSO-MLP", "85.33", "bbo_fruits_paper:pso_mlp", "bbo_fruits:pso_mlp"),
    ("Caltech-101, CPU recipe, stage one", "", None, "svm:softmax"),
    ("Caltech-101, CPU recipe, both stages", "", None, "svm:shadowed_svm"),
    ("Caltech-101, frozen ResNet18, stage one", "", None, "svm_frozen:softmax"),
    ("Caltech-101, frozen ResNet18, both stages", "", None, "svm_frozen:shadowed_svm"),
    ("Caltech-101, frozen VGG16, stage one", "90.03", None, "svm_frozen_vgg16:softmax"),
    ("Caltech-101, frozen VGG16, both stages", "92.15", None, "svm_frozen_vgg16:shadowed_svm"),
    ("CIFAR-10, short recipe, stage one", "", None, "svm_cifar_short:softmax"),
    ("CIFAR-10, short recipe, both stages", "", None, "svm_cifar_short:shadowed_svm"),
]

for data, claims in SVM_CLAIMS.items():
    for network, (first_stage, both_stages) in zip(NETWORKS, claims, strict=True):
        paper_run, recipe_run = (f"svm_{data}_{network}_{kind}" for kind in ("paper", "gpu"))
        recipe = "cifar_gpu" if data == "cifar10" else "gpu"
        for name, preset in ((paper_run, "paper"), (recipe_run, recipe)):
            RUNS[name] = f"experiment=shadowed_svm_{preset} data={data} model={network}"
            GPU_ONLY.add(name)
        claim = f"{first_stage:.2f}, then {both_stages:.2f}"
        CLAIMS.append(
            (f"{data}, {network}", claim, f"{paper_run}:shadowed_svm", f"{recipe_run}:shadowed_svm")
        )
