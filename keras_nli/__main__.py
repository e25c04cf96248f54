from keras_nli.cli import main

main()
